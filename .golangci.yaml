version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      locale: UK
      # Names in AMQP, Go and Watermill.
      ignore-rules: [marshaler, marshalers, unmarshaler, initialize, initializer, randomization, canceled, color]
    testifylint:
      # A failed check of one error should not hide the checks after it.
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Errors start with the name of the Config field at fault.
      - linters: [staticcheck]
        text: ST1005
      - linters: [revive]
        text: error-strings
      # brokertest.Env.Must closes the body.
      - linters: [bodyclose]
        source: \.Must\(

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/millpond-go/millpond]
