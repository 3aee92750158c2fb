VERSION ?= $(shell git describe --tags --dirty 2>/dev/null | sed 's/^v//' | grep . || echo 0.1.0)
TOOLS := $(CURDIR)/.ci/bin
BROKERS := 3.10.8 3.13.7 4.2.5
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

.PHONY: build test test-long test-heavy interop lint race vuln matrix soak fuzz bench bench-serve score score-simulated docs pictures recording dist

build:
	go build ./cmd/spillway

test:
	go test ./...

test-long:
	go test -timeout 15m ./e2e -run ^TestLong

test-heavy:
	go test -timeout 15m ./e2e -run ^TestHeavy

# CASE selects tests, as in `make interop CASE=Healthy/celery`.
interop:
	interop/install.sh
	CI=true go test -tags interop -count=1 -v ./interop -run '$(CASE)'

# Tools are pinned here, outside go.mod.
$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
$(TOOLS)/nfpm:
	GOBIN=$(TOOLS) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
$(TOOLS)/govulncheck:
	GOBIN=$(TOOLS) go install golang.org/x/vuln/cmd/govulncheck@v1.10.0

lint: $(TOOLS)/golangci-lint
	$< run ./...

# Every package's own tests, and the end-to-end tests in which the most goroutines meet.
race:
	go test -race $$(go list ./... | grep -v /e2e)
	go test -race ./e2e -run 'Signals|Reconnects|Jobs|AtLimitMessages|Breaker|Follow[^F]|ArchiveFiles|TUIReplay'

vuln: $(TOOLS)/govulncheck
	$< ./...

matrix:
	@failed=; for version in $(BROKERS); do echo "RabbitMQ $$version"; \
		CI=true SPILLWAY_LAB_VERSION=$$version go test -count=1 -timeout 20m -run . ./e2e ./prefetch ./internal/broker ./internal/move/... || failed="$$failed $$version"; done; \
		[ -z "$$failed" ] || { echo "failed on$$failed"; exit 1; }

# SEED repeats a run, and CASE selects one of its cases.
CASES ?= 300
soak:
	@seed=$(or $(SEED),$$(date +%s)); echo "seed $$seed"; cd e2e && \
		CI=true go test -timeout 20m -parallel 8 -run '^TestSoak$$/^$(or $(CASE),.*)$$' -soak.seed $$seed -soak.cases $(CASES)

FUZZTIME ?= 30s
fuzz:
	go test ./internal/message -run - -fuzz FuzzArchive -fuzztime $(FUZZTIME)
	go test ./internal/message -run - -fuzz FuzzDeath -fuzztime $(FUZZTIME)
	go test ./internal/observe -run - -fuzz FuzzRecording -fuzztime $(FUZZTIME)
	go test ./internal/audit -run - -fuzz FuzzLog -fuzztime $(FUZZTIME)

bench:
	go test -p 1 ./e2e ./tui -run - -bench . -benchtime 1x -timeout 90m

# DURATION is how long serve runs on 10,000 queues, and STALLED is how many of them are stalled.
DURATION ?= 3m
bench-serve:
	go test ./e2e -run - -bench '^BenchmarkServe$$' -benchtime 1x -timeout 0 -serve.duration $(DURATION) -serve.stalled $(or $(STALLED),100)

score:
	go run ./tools/score -seed $(or $(SEED),1)

# TRACES lists trace files, which are scored in addition to the generated traffic.
SIMULATE = go run ./tools/score -simulate -seed $(or $(SEED),1) $(addprefix -trace ,$(TRACES))
score-simulated:
	$(SIMULATE)
	$(SIMULATE) -compare -stability -day

docs:
	go run ./cmd/spillway manual > docs/commands.md

# Needs chromium on the PATH.
pictures:
	SPILLWAY_PICTURES=$(CURDIR)/docs/pictures go test -count=1 ./e2e -run TestGenerateScreenshots -v

recording:
	rm -f internal/demo/incident.new
	go run ./cmd/spillway demo --record internal/demo/incident.new </dev/null
	mv internal/demo/incident.new internal/demo/incident.jsonl

dist: $(TOOLS)/nfpm
	rm -rf dist && mkdir -p dist/share
	go build -ldflags '-X main.version=$(VERSION)' -o dist/share/spillway ./cmd/spillway
	cd dist/share && ./spillway manual man && gzip -9n man/* && for shell in bash zsh fish powershell; do ./spillway completion $$shell > spillway.$$shell; done && rm spillway
	set -e; for platform in $(PLATFORMS); do os=$${platform%/*}; arch=$${platform#*/}; \
		binary=dist/spillway_$(VERSION)_$${os}_$$arch$$([ $$os != windows ] || echo .exe); \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o $$binary ./cmd/spillway; \
		[ $$os != linux ] || for format in deb rpm; do VERSION=$(VERSION) ARCH=$$arch BINARY=$$binary $< package -f nfpm.yaml -p $$format -t dist/; done; \
	done
	cd dist && tar -czf spillway_$(VERSION)_man_and_completions.tar.gz -C share . && { sha256sum spillway* 2>/dev/null || shasum -a 256 spillway*; } > checksums.txt
