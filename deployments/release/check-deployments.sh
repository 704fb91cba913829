#!/usr/bin/env bash
# Checks each file in deployments/ with its own tool. It starts no container.
set -euo pipefail
cd "$(dirname "$0")/../.."
for tool in helm docker-compose systemd-analyze promtool jq; do
	command -v "$tool" >/dev/null || missing="${missing:-} $tool"
done
if [[ -n ${missing:-} ]]; then
	echo "Install these, and run it again:$missing" >&2
	exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "== Compose"
ADMIN_PASSWORD=a METRICS_PASSWORD=b REDIS_PASSWORD=c GRAFANA_PASSWORD=d docker-compose -f deployments/compose/compose.yaml config --quiet

echo "== systemd"
sed "s|/usr/local/bin/sluice|$PWD/bin/sluice|" deployments/systemd/sluice.service >"$scratch/sluice.service"
# An unknown key is only a warning.
if systemd-analyze verify "$scratch/sluice.service" 2>&1 | tee "$scratch/said" && [[ ! -s $scratch/said ]]; then
	systemd-analyze security --offline=yes --threshold=25 "$scratch/sluice.service" | tail -1
else
	exit 1
fi

echo "== Prometheus"
promtool check config --syntax-only deployments/compose/prometheus.yaml
promtool check rules --lint-fatal deployments/monitoring/alerts.yaml
promtool test rules deployments/monitoring/alerts_test.yaml

echo "== The dashboard's queries"
jq '{groups: [{name: "dashboard", rules: [.panels[].targets[]?.expr | {record: "query", expr: gsub("\\$__rate_interval"; "5m")}]}]}' \
	deployments/monitoring/dashboard.json >"$scratch/queries.json"
promtool check rules --lint=none "$scratch/queries.json"

echo "== Helm"
helm lint --strict deployments/helm/sluice --set existingSecret=sluice
helm lint --strict deployments/helm/sluice --set existingSecret=sluice,spool=redis,tls.secret=tls,monitoring.secret=scraper
SLUICE_TEST_NO_SKIP=1 go test -count=1 -tags helm -run TestTheChart ./e2e
