package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millpond-go/millpond/internal/wording"
)

// stdin is standard input, on which Ctrl-C ends a read.
func stdin(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, os.Stdin)
		w.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	return r
}

// namesFile tells whether an optional FILE argument was given, and is not "-".
func namesFile(optional []string) bool { return len(optional) == 1 && optional[0] != "-" }

// openInput opens an export. PowerShell's redirection saves one as UTF-16, with a byte order mark.
func openInput(ctx context.Context, optional []string) (io.ReadCloser, error) {
	decoder := unicode.BOMOverride(transform.Nop)
	if !namesFile(optional) {
		return io.NopCloser(transform.NewReader(stdin(ctx), decoder)), nil
	}
	file, err := os.Open(optional[0])
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{transform.NewReader(file, decoder), file}, nil
}

// confirm asks on standard error, and returns nil if the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	a.progress.clear()
	fmt.Fprint(os.Stderr, wording.Safe(question), " [y/N] ")
	answer, err := bufio.NewReader(stdin(ctx)).ReadString('\n')
	if err != nil || !isTerminal(os.Stdin) {
		fmt.Fprintln(os.Stderr)
	}
	switch strings.ToLower(strings.TrimSpace(answer)) {
	case "y", "yes":
		return context.Cause(ctx)
	}
	return errors.New("nothing was deleted; answer y, or pass --yes")
}
