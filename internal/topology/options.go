package topology

// DescriptionOf lets the package admin read a program's options, whose fields
// only the root package can see. That package sets it. Its argument is a
// []millpond.Option, a type that cannot be named here without an import cycle.
var DescriptionOf func(options any) (Description, error)
