//go:build helm

package e2e

import (
	"encoding/base64"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

func renderChart(t *testing.T, args ...string) (string, error) {
	said, err := exec.Command(spooltest.Need(t, "helm"), append([]string{"template", "sluice", "../deployments/helm/sluice"}, args...)...).CombinedOutput()
	return string(said), err
}

const chartValues = `
secrets: {SLUICE_ADMIN_PASSWORD: pw, METER_PASSWORD: "0:7 #"}
env: {SLUICE_LOG_LEVEL: info}
tls: {secret: tls}
service: {type: LoadBalancer}
monitoring: {secret: scraper}
config:
  max-connections: 10000000
  users: [{name: meter, password: "${METER_PASSWORD}", publish: ["#"]}]
  queues: [{name: readings, subscriptions: ["meters/#"], quota: 2000000000}]
`

// TestTheChartsPodRuns starts the binary with what the pod would give it.
func TestTheChartsPodRuns(t *testing.T) {
	// A pod is one process.
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		args, workload := []string{"-f", writeFile(t, "values.yaml", chartValues), "--set-file", "monitoring.alerts=../deployments/monitoring/alerts.yaml",
			"--set-file", "monitoring.dashboard=../deployments/monitoring/dashboard.json"}, "StatefulSet"
		if kind == redisSpool {
			args, workload = append(args, "--set", "spool=redis,secrets.SLUICE_REDIS="+redistest.Start(t).URL()), "Deployment"
		}
		rendered, err := renderChart(t, args...)
		if err != nil {
			t.Fatal(rendered)
		}
		objects := map[string]gjson.Result{}
		for _, document := range strings.Split(rendered, "---\n# Source")[1:] {
			object := parseYAML(t, "#"+document)
			objects[object.Get("kind").Str+" "+object.Get("metadata.name").Str] = object
		}
		container, keys := objects[workload+" sluice"].Get("spec.template.spec.containers.0"), writeFile(t, "keys.pem", selfSignedPEM(t))
		local := strings.NewReplacer("=:1883", "=127.0.0.1:0", "=:8080", "=127.0.0.1:0", "=:8883", "=127.0.0.1:0", "=:8443", "=127.0.0.1:0",
			"/etc/sluice/tls/tls.crt", keys, "/etc/sluice/tls/tls.key", keys, "=/data", "="+t.TempDir(),
			"/etc/sluice/config/sluice.yaml", writeFile(t, "sluice.yaml", objects["ConfigMap sluice"].Get(`data.sluice\.yaml`).Str))
		var command []string
		for _, arg := range textsOf(container.Get("args")) {
			command = append(command, strings.SplitN(local.Replace(arg), "=", 2)...)
		}
		b := bareBroker(t, command)
		for name, encoded := range objects["Secret "+container.Get("envFrom.0.secretRef.name").Str].Get("data").Map() {
			value, err := base64.StdEncoding.DecodeString(encoded.Str)
			spooltest.Must(t, err)
			b.env = append(b.env, name+"="+string(value))
		}
		for _, variable := range container.Get("env.#(value)#").Array() {
			b.env = append(b.env, variable.Get("name").Str+"="+variable.Get("value").Str)
		}
		b.start()
		for _, probe := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
			b.api().ok("GET", container.Get(probe+".httpGet.path").Str, "")
		}
		b.as("meter", "0:7 #").ok("POST", "/v1/topics/meters/1", "x")
		b.as("admin", "pw").ok("GET", "/v1/queues/readings", "").expectJSON("stats.depth", "1", "quota", "2000000000")
		expectDurable(b, b.as("admin", "pw"))

		expectJSON(t, objects["Service sluice"], "spec.ports.#.name", `["mqtts","https"]`)
		expectJSON(t, objects["PrometheusRule sluice"], "spec.groups.0.name", `"sluice"`)
		if !gjson.Valid(objects["ConfigMap sluice-dashboard"].Get(`data.sluice\.json`).Str) {
			t.Error("the dashboard is no longer JSON")
		}
		if objects["PodDisruptionBudget sluice"].Exists() != (kind == redisSpool) {
			t.Error("only a cluster should have a disruption budget")
		}
	})
}

func TestTheChartRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicas=2": "secrets.SLUICE_ADMIN_PASSWORD",
		"secrets.SLUICE_ADMIN_PASSWORD=a,spool=redis":            "secrets.SLUICE_REDIS",
		"secrets.SLUICE_ADMIN_PASSWORD=a,secrets.SLUICE_REDIS=r": "spool=redis",
		"existingSecret=s,secrets.A=b":                           "not both",
		"existingSecret=s,service.type=LoadBalancer":             "without TLS",
		"existingSecret=s,replicaCount=3":                        "replicaCount",
	} {
		if said, err := renderChart(t, "--set", values); err == nil || !strings.Contains(said, want) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, said)
		}
	}
}
