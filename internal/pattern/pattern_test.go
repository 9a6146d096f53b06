package pattern

import (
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
		"order-* of *":               {"order-1 of 2030-01-31T09:00:00Z", "order-22 of 2031-02-01T10:00:00.5+01:00"},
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
		{"库存不足", "连接被拒绝"},
	} {
		assert.NotEqual(t, ShapeOf(pair[0]).Key(), ShapeOf(pair[1]).Key())
	}
}

func TestAShapeKeepsEveryByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "7", ".", "-", " ", "é", "\xff", "\x00", uuid.Nil.String()}
	for range 2000 {
		var b strings.Builder
		for range random.IntN(12) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		assert.Equal(t, b.String(), ShapeOf(b.String()).String())
	}
}

func TestTheNearestNameIsALikelyOne(t *testing.T) {
	names := []string{"Cancel", "invoices_billing", "orders", "q1"}
	for name, want := range map[string]string{
		"ordres": "orders", "ORDERS": "orders", "Cancle": "Cancel", "invoices": "invoices_billing", "payments": "", "zz": "", "orders": "",
	} {
		assert.Equal(t, want, Nearest(name, names), name)
	}
}
