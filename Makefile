# Each target starts a private RabbitMQ unless MILLPOND_TEST_URL names one.
# docs/development.md lists the variables.
WITHBROKER = go run ./internal/dev/withbroker
BENCH = -run '^$$' -benchtime 1x -timeout 90m
RATIOS = $(CURDIR)/bin/ratios.jsonl

.PHONY: demo test examples browser lint faults soak bench load

demo:
	@$(WITHBROKER) go run ./internal/dev/demo

# Most tests wait for delays, so more run at once than there are cores. The
# second pass is a test of Watermill's that has a data race of its own.
test:
	$(WITHBROKER) -quick-release go test -race -count 1 -parallel 8 -timeout 15m ./...
	go test -count 1 -run TestUniversalReconnect ./tests/universal

examples:
	$(WITHBROKER) go -C examples test -race -count 1 ./...

browser:
	$(WITHBROKER) go -C tests/browser test -count 1 ./...

lint:
	go vet ./...
	go -C examples vet ./...
	golangci-lint run ./...
	cd examples && golangci-lint run ./...
	cd tests/browser && golangci-lint run ./...

faults:
	go test ./tests/faults -count 1 -v -timeout 60m -run NothingIsLost -full

soak:
	go test ./tests/faults -count 1 -v -timeout 30m -run Soak -soak 20m

# The peers are a module of their own, which needs Go 1.26.
bench:
	mkdir -p bin && rm -f $(RATIOS)
	go test ./bench $(BENCH) -bench . -skip Load -ratios $(RATIOS)
	go -C bench/peers test $(BENCH) -bench . -ratios $(RATIOS)
	go run ./bench/chart <$(RATIOS) >docs/bench.svg
	go test ./internal/plan -run '^$$' -bench Route

load:
	go test ./bench $(BENCH) -bench Load
