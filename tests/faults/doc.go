// Package faults proves that millpond loses nothing, delivers nothing early,
// makes no dead letter of a healthy message and honours every cancel, while
// its broker, its network and its own processes fail.
//
// The test process keeps a ledger and causes the faults. Every publisher and
// consumer is a child process that reaches a private broker through a proxy.
//
//	go test ./tests/faults                                           # short
//	go test ./tests/faults -v -timeout 60m -run NothingIsLost -full  # full
//	go test ./tests/faults -v -timeout 30m -run Soak -soak 20m       # soak
//
// A seed fixes the order of the faults and their parameters, not their timing.
// main_test.go lists the other flags.
package faults
