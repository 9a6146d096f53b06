package main

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

const passwordVariable = "MILLPOND_DASHBOARD_PASSWORD"

// access is where the server listens, and whom it lets in.
type access struct {
	address *net.TCPAddr
	// password is empty if none is asked for.
	password string
}

// newAccess refuses an address that other machines can reach, unless there is a password.
func newAccess(listen, passwordFile string) (access, error) {
	listen = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(listen), "http://"), "/")
	if _, err := strconv.ParseUint(listen, 10, 16); err == nil {
		listen = "127.0.0.1:" + listen
	}
	if _, _, err := net.SplitHostPort(listen); err != nil {
		return access{}, usagef("--listen is %q: use HOST:PORT, such as %s", listen, defaultListen)
	}
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return access{}, usagef("--listen: %w", err)
	}
	password, err := readPassword(passwordFile)
	if err != nil {
		return access{}, err
	}
	ac := access{address: address, password: password}
	if !ac.isLoopback() && password == "" {
		return access{}, usagef("other machines can reach %s, so it needs a password: give --password-file or set $%s, or listen on %s",
			listen, passwordVariable, defaultListen)
	}
	return ac, nil
}

// readPassword drops what editors and shells put round a password, and composes
// its accents as a browser does. A file may be UTF-16 if it has a byte order mark.
func readPassword(file string) (string, error) {
	source := "$" + passwordVariable
	content := []byte(os.Getenv(passwordVariable))
	var err error
	if file != "" {
		source = "--password-file " + file
		content, err = os.ReadFile(file)
	}
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return "", usagef("%s: %w", source, err)
	}
	password := strings.TrimSpace(string(content))
	// ContainsAny also takes every byte that is not UTF-8 for U+FFFD.
	if password == "" && file != "" || strings.ContainsAny(password, "\n\x00\ufffd") {
		return "", usagef("%s must hold the password alone, on one line of UTF-8", source)
	}
	return norm.NFC.String(password), nil
}

func (ac access) isLoopback() bool { return ac.address.IP.IsLoopback() }

// network names the network to listen on. With "tcp", 0.0.0.0 would mean IPv6 as well.
func (ac access) network() string {
	if ac.address.IP.To4() != nil {
		return "tcp4"
	}
	return "tcp"
}

func (ac access) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case ac.isLoopback() && !isLoopbackName(r.Host):
			// Any site can make its own name resolve to 127.0.0.1, and so read this one as its own.
			http.Error(w, "This dashboard answers only to localhost, 127.0.0.1 and [::1].", http.StatusForbidden)
		case ac.password != "" && !ac.admits(r):
			w.Header().Set("WWW-Authenticate", `Basic realm="millpond", charset="UTF-8"`)
			http.Error(w, "Give the dashboard's password, with any user name.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopbackName(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return strings.TrimSuffix(host, ".") == "localhost"
}

// admits checks a request's password. It compares digests, so that its time does not tell the length.
func (ac access) admits(r *http.Request) bool {
	_, given, _ := r.BasicAuth()
	givenSum := sha256.Sum256([]byte(norm.NFC.String(given)))
	wantedSum := sha256.Sum256([]byte(ac.password))
	return subtle.ConstantTimeCompare(givenSum[:], wantedSum[:]) == 1
}
