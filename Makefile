GOLANGCI_LINT_VERSION := v2.15.0
NATS_VERSION := v2.15.3

TARGETS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

# Programs that the tests run, as PROGRAM:DEBIAN_PACKAGE.
TEST_PROGRAMS := redis-server:redis-server mosquitto:mosquitto mosquitto_pub:mosquitto-clients mosquitto_sub:mosquitto-clients curl:curl prlimit:util-linux gcc:gcc chromium:chromium

# Where Debian puts mosquitto, and where "go install" puts programs.
export PATH := $(PATH):/usr/sbin:$(or $(shell go env GOBIN),$(shell go env GOPATH)/bin)

.PHONY: build fixtures test test-redis test-redis-cluster soak endurance test-programs lint bench dist check-dist check-deployments

# One static binary, bin/sluice.
build:
	CGO_ENABLED=0 go build -trimpath -o bin/sluice ./cmd/sluice

# Every test, with the race detector. None may skip. Vetting is left to lint.
test: test-programs
	SLUICE_TEST_NO_SKIP=1 go test -race -vet=off -count=1 -timeout 13m ./...

# The spool's tests on another server: make test-redis REDIS=valkey-server.
REDIS := redis-server
test-redis:
	SLUICE_TEST_NO_SKIP=1 SLUICE_TEST_REDIS=$(REDIS) go test -count=1 -parallel 6 ./spool/redis/...

# The end-to-end tests, with their three nodes on a Redis Cluster.
test-redis-cluster: test-programs
	SLUICE_TEST_NO_SKIP=1 SLUICE_TEST_REDIS_CLUSTER=1 go test -count=1 -timeout 20m -skip '/^(embedded|redis)$$' ./e2e

# Three nodes under load and faults, on Sentinel and on Redis Cluster: make soak SOAK=1h SEED=7.
# The nodes' logs are left under bin/_artifacts.
SOAK := 10m
SEED := $(shell date +%s)
soak:
	mkdir -p bin
	SLUICE_TEST_NO_SKIP=1 SLUICE_TEST_REDIS=$(REDIS) SLUICE_SOAK=$(SOAK) SLUICE_SOAK_SEED=$(SEED) \
		go test -count=1 -v -timeout 0 -artifacts -outputdir $(CURDIR)/bin -run '^TestFaults$$' ./e2e

# One process on each spool under mixed load, churn and faults. Nothing that it holds may grow.
ENDURANCE := 20m
endurance: test-programs
	SLUICE_ENDURANCE=$(ENDURANCE) go test -tags endurance -count=1 -v -timeout 0 -run '^TestEndurance$$' ./e2e

test-programs:
	@missing=; \
	for pair in $(TEST_PROGRAMS); do \
		command -v "$${pair%:*}" >/dev/null || missing="$$missing $${pair#*:}"; \
	done; \
	[ -n "$$missing" ] || exit 0; \
	command -v apt-get >/dev/null || { echo "The tests need what Debian calls:$$missing. Install that, and run make again." >&2; exit 1; }; \
	sudo=; [ "$$(id -u)" = 0 ] || sudo=sudo; \
	echo "Installing$$missing"; \
	$$sudo apt-get update -qq && $$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $$missing

# Writes e2e/testdata/format-N for the present spool.FormatVersion. Those of released versions stay.
fixtures: test-programs
	go test ./e2e -count=1 -run TestStoredFixtures -write-fixtures

lint:
	@command -v golangci-lint >/dev/null || go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	env golangci-lint run ./...
	go vet ./...

# Sluice on both spools beside NATS, and beside Mosquitto and RabbitMQ if they are on PATH.
# BENCH holds flags and tables, which BENCH=-help lists: make bench BENCH="-only embedded,nats core idle".
bench: build
	@command -v nats-server >/dev/null || go install github.com/nats-io/nats-server/v2@$(NATS_VERSION)
	go run ./e2e/compare -sluice bin/sluice $(BENCH)

# A static archive in dist/ for each target: make dist TARGETS=linux/arm64.
dist:
	deployments/release/dist.sh $(TARGETS)

# Runs the README on this machine's archive, and on "go install" from a clone.
check-dist: test-programs
	deployments/release/check-dist.sh

# Needs helm, docker-compose, systemd-analyze, promtool and jq.
check-deployments: build test-programs
	deployments/release/check-deployments.sh
