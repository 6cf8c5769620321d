VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
SOAK ?= 5m

GOLANGCI_LINT := bin/tools/golangci-lint-v2.15.0/golangci-lint
XCADDY := bin/tools/xcaddy-v0.4.5/xcaddy

.PHONY: build run test lint soak simulate bench check-install check-caddy check-alerts check-dashboard dist

build:
	go build -o bin/caddy-retry ./cmd/caddy-retry

run: build
	go build -o bin/demo ./internal/demo
	bin/demo &
	bin/caddy-retry run --config Caddyfile.example --adapter caddyfile

test:
	go test -race -timeout 20m ./...
	go test -C internal/sdktest -count 1 ./...

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run ./...
	cd internal/sdktest && $(abspath $(GOLANGCI_LINT)) run ./...
	cd internal/sdktest/withcache && $(abspath $(GOLANGCI_LINT)) run ./...

# The race detector slows down SQLite, which is Go code here, and each restart, but not PostgreSQL. So only the last run compares the two.
soak:
	go test -race -count 1 -timeout 0 -v -run 'TestChaos' ./module -soak $(SOAK)
	go test -race -count 1 -timeout 0 -v -run 'TestCrashes$$' ./module/durable -soak $(SOAK)
	go test -race -count 1 -timeout 0 -v -run 'TestCrashesLeave' ./module/durable -soak $(SOAK)
	go test -count 1 -timeout 0 -v -run 'TestCrashes$$' ./module/durable -soak $(SOAK)

simulate:
	go test -count 1 -timeout 0 -v ./transport/internal/simulator -wide

bench: build
	go run ./internal/bench -caddy bin/caddy-retry -docs docs $(BENCHFLAGS)

check-install: $(XCADDY)
	.ci/check-install $(abspath $(XCADDY))

check-caddy:
	.ci/check-caddy $(CADDY)

check-alerts:
	promtool test rules docs/monitoring/alerts_test.yaml

check-dashboard:
	go test -count 1 -v -run TestDashboardOnRealPrometheus ./internal/doctest -prometheus prometheus

dist:
	.ci/dist $(VERSION) $(PLATFORMS)

$(GOLANGCI_LINT):
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(XCADDY):
	GOBIN=$(abspath $(@D)) go install github.com/caddyserver/xcaddy/cmd/xcaddy@v0.4.5
