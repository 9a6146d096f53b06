package pattern

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
)

func TestTopicPatternsMatchAsTheBrokersDo(t *testing.T) {
	for pattern, want := range map[string]bool{
		"a.b.c": true, "#": true, "a.#": true, "#.c": true, "a.#.b.c.#": true, "*.*.*": true,
		"a.*": false, "a.b.c.*": false, "#.b": false, "a*.b.c": false, "": false,
	} {
		assert.Equal(t, want, MatchesTopic(pattern, "a.b.c"), pattern)
	}
	assert.True(t, MatchesTopic("#", ""))
	assert.False(t, MatchesTopic("*", ""))
	assert.False(t, MatchesTopic("tenant.7.#", "tenant.70.paid"))
}

func TestReasonsThatDifferOnlyInIdsAndNumbersHaveOneShape(t *testing.T) {
	for want, reasons := range map[string][]string{
		`Get "http://api:8080/orders/*": dial tcp 10.0.0.1:443: connection refused`: {
			`Get "http://api:8080/orders/17": dial tcp 10.0.0.1:443: connection refused`,
			`Get "http://api:8080/orders/6f1c0e0a-3a0b-4c55-9d53-0c8e1f6b7a42": dial tcp 10.0.0.1:443: connection refused`,
			`Get "http://api:8080/orders/abcdefab-abcd-4cde-abcd-abcdefabcdef": dial tcp 10.0.0.1:443: connection refused`,
			`Get "http://api:8080/orders/01ARZ3NDEKTSV4RRFFQ69G5FAV": dial tcp 10.0.0.1:443: connection refused`,
			`Get "http://api:8080/orders/KwSysDpxcBUmFNhGkndCfz": dial tcp 10.0.0.1:443: connection refused`,
		},
		"timed out after *, größe *": {"timed out after 1.5s, größe 3", "timed out after 2m0s, größe 1,000"},
		"mail to <*>: mailbox full":  {"mail to <ann.lee+x@shop.example>: mailbox full", "mail to <józef@b2.example.org>: mailbox full"},
		"no user * here":             {"no user ann@a.example here", "no user bo@b.example here"},
		"tenant *: no plan":          {"tenant acme: no plan", "tenant blue-sky: no plan", "tenant 7: no plan", "tenant Acme Trading: no plan"},
		"tenant * is suspended":      {"tenant acme is suspended", "tenant müller is suspended"},
		"over quota for customer *":  {"over quota for customer acme", "over quota for customer globex"},
		`sync tenant "*" tenant_id=* /tenants/*/x tenant-*`: {
			`sync tenant "A b" tenant_id=a /tenants/a/x tenant-a`, `sync tenant "c" tenant_id=c /tenants/c/x tenant-c`,
		},
		"order *: status 503": {"order 404: status 503", "order 503: status 503", "order 9: status 503"},
		"no such order: *":    {"no such order: 404", "no such order: 17"},
		"order-* of *":        {"order-1 of 2030-01-31T09:00:00Z", "order-22 of 2031-02-01T10:00:00.5+01:00"},
	} {
		group := ShapeOf(reasons[0])
		for _, reason := range reasons {
			assert.Equal(t, group.Key(), ShapeOf(reason).Key(), reason)
			group.Merge(ShapeOf(reason))
		}
		assert.Equal(t, want, group.String())
	}
}

func TestReasonsThatDifferInAWordStayApart(t *testing.T) {
	for _, pair := range [][2]string{
		{"dial 1: connection refused", "dial 1: connection reset"},
		{"CreateOrderRequestHandler failed", "CancelOrderRequestHandler failed"},
		{"user not found", "user is found"}, {"account suspended", "account deleted"}, {"load user: timeout", "load user: forbidden"},
		{"charge: account overdrawn", "charge: account frozen"}, {"tenant quota exceeded", "tenant limit exceeded"},
		{"库存不足", "连接被拒绝"},
	} {
		assert.NotEqual(t, ShapeOf(pair[0]).Key(), ShapeOf(pair[1]).Key())
	}
}

func TestStatusesAndCodesTellReasonsApart(t *testing.T) {
	for _, format := range []string{
		"unexpected status %d", "status_code=%d", "StatusCode: %d, retry", "HTTP %d", "HTTP/1.1 %d", "stock api returned %d for order 7",
		"charge 7: %d Server Said No", `POST https://pay.example/orders/7: %d`, `{"status":%d}`, "%d from the bank", "googleapi: Error %d: no",
	} {
		keys := map[string]bool{}
		for _, status := range []int{503, 401, 429} {
			keys[ShapeOf(fmt.Sprintf(format, status)).Key()] = true
		}
		assert.Len(t, keys, 3, format)
	}
	assert.NotEqual(t, ShapeOf("failed (SQLSTATE 23505)").Key(), ShapeOf("failed (SQLSTATE 40P01)").Key())
	assert.NotEqual(t, ShapeOf("exit status 1").Key(), ShapeOf("exit status 137").Key())
}

func TestAShapeKeepsEveryByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "7", ".", "-", " ", "é", "\xff", "\x00", uuid.Nil.String(), "tenant", "=", `"`, "@", "a@b.c", "status ", "503", ":"}
	for range 20000 {
		var b strings.Builder
		for range random.IntN(12) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		assert.Equal(t, b.String(), ShapeOf(b.String()).String())
	}
}
