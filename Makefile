# Each target starts a private RabbitMQ unless MILLPOND_TEST_URL names one.
# docs/development.md lists the variables.
WITHBROKER = go run ./internal/dev/withbroker
BENCH = -run '^$$' -benchtime 1x -timeout 90m
RATIOS = $(CURDIR)/bin/ratios.jsonl

.PHONY: demo test hosted examples browser lint faults soak bench load

demo:
	@$(WITHBROKER) go run ./internal/dev/demo

# These targets, and the programs that their tests build, share one set of flags, so
# that each package is compiled once. Watermill's suite has a data race of its own.
# The linter includes vet.
test hosted examples browser lint: export GOFLAGS += -race -vet=off -tags=uninstrumented \
	-gcflags=github.com/ThreeDotsLabs/watermill/pubsub/tests=-race=false
test hosted examples browser: export GORACE = atexit_sleep_ms=0

# Most tests wait for delays, so more run at once than there are cores. With many
# more, the broker times out as it makes their queues. The fault suite sends at a fixed rate, and
# falls ever further behind beside ./tests. So it starts first, beside the light packages, and
# compiling gives way to it.
PACKAGES = ./tests/faults ./tests/universal ./...
test:
	$(WITHBROKER) -quick-release -in-memory go test -count 1 -toolexec nice -p 2 -parallel 12 -timeout 15m $(PACKAGES)

# What uses the most channels, consumers and bytes, under the limits of hosted brokers.
HOSTED = FortyFive|ManyCallers|Sixty|OnEveryBackend|EveryKindOfConfig|CopiesOutlive|CancelAll|ScatteredKeys|FirstPages|KeysAndSchedulesMove
hosted:
	$(WITHBROKER) -quick-release -in-memory -hosted go test -count 1 -parallel 10 -run '$(HOSTED)' ./tests

examples:
	$(WITHBROKER) -in-memory go -C examples test -count 1 -p 4 ./...

browser:
	$(WITHBROKER) -in-memory go -C tests/browser test -count 1 ./...

lint:
	golangci-lint run ./...
	cd examples && golangci-lint run ./...
	cd tests/browser && golangci-lint run ./...

faults:
	go test ./tests/faults -count 1 -v -timeout 60m -run NothingIsLost -full
	go test ./tests/universal -count 1 -parallel 8 -full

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
