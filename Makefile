# Each target starts a private RabbitMQ unless MILLPOND_TEST_URL names one.
# docs/development.md lists the variables.
WITHBROKER = go run ./internal/cmd/withbroker

.PHONY: demo test lint

demo:
	@$(WITHBROKER) go run ./internal/cmd/demo

test:
	$(WITHBROKER) -quick-release go test -race -timeout 15m ./...

lint:
	go vet ./...
	golangci-lint run ./...
