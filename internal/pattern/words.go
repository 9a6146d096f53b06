package pattern

import (
	"regexp"
	"strings"
)

// This file guesses from the words round a token what it is. A wrong merge hides
// a cause and a wrong split only adds a row, so in doubt a word stays as it is.

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

var (
	// codeLabels come before a code of any kind, and replyWords before an HTTP status.
	codeLabels   = setOf("status statuscode sqlstate errno errcode errorcode")
	replyWords   = setOf("code error http returned responded response replied answered said got received with")
	httpStatuses = setOf("200 204 301 302 303 304 307 308 400 401 402 403 404 405 406 407 408 409 410 411 412 413 414 415 " +
		"422 423 424 425 428 429 431 451 499 500 501 502 503 504 505 507 520 521 522 523 524 529")
	// httpCall is a mention of an HTTP request, with a colon or an arrow at the end, or the start of a response.
	httpCall = regexp.MustCompile(`(?:(?i:http|\bapi\b|upstream|gateway|webhook|\b(?:GET|POST|PUT|PATCH|DELETE) "?/).*[:>]|HTTP/[\d.]+) $`)
	// statusText is the start of a phrase such as "Service Unavailable".
	statusText = regexp.MustCompile(`^ \(?[A-Z][A-Za-z]`)
)

// isStatus tells whether a word with a digit says what went wrong, and not to what.
func isStatus(before, word, after string) bool {
	if len(word) > len("40P01") || len(after) > 1 && strings.Contains(joiners, after[:1]) && isDigit(after[1]) {
		return false
	}
	label := lastWord(before)
	switch {
	case codeLabels[label], label == "code" && len(word) <= 3, label == "error" && strings.HasPrefix(after, " ("):
		return true
	case !httpStatuses[word]:
		return false
	}
	return before == "" || replyWords[label] || statusText.MatchString(after) || httpCall.MatchString(before)
}

// lastWord is the word, in lower case, that text ends with but for spaces and punctuation.
func lastWord(text string) string {
	text = strings.TrimRight(text, ` :="'([`)
	start := len(text)
	for start > 0 && isLetter(text[start-1]) {
		start--
	}
	return strings.ToLower(text[start:])
}

var (
	// owners are the kinds of party whose names turn up in errors.
	owners = setOf("tenant customer user account org organisation organization company merchant workspace shop team project") //nolint:misspell // Errors have both spellings.
	// labelledName follows such a word where a name is certain: tenant="Acme Ltd", tenant_id=acme, /tenants/acme.
	labelledName = regexp.MustCompile(`^(?:[ _]?(?i:id|name|slug))?(?:"?[ :=]+(?:"([^"\n]+)"|'([^'\n]+)')|[=:/]([\pL\pN][\pL\pN_-]*))`)
	// bareName follows it in a sentence. It captures the word and what comes next.
	bareName = regexp.MustCompile(`^([ .-])(\p{Lu}[\pL\pN]*(?: \p{Lu}[\pL\pN]*)+|[\pL\pN]+(?:[_-][\pL\pN]+)*)(:| \pL+)?`)
	// A bare word is a name after "for tenant", or before "has".
	beforeOwner = setOf("for of to from in by on at unknown such invalid")
	afterName   = setOf(": is was has had does did not cannot can may over lacks")
	notNames    = setOf("is was has had does did not no cannot can may must with without in on at for from to and or that already still " +
		"id name quota limit plan token key data record service lookup input error inactive invalid unknown unavailable empty")

	mailAddress = regexp.MustCompile(`[\pL\pN][\pL\pN._%+'-]*@[\pL\pN-]+(?:\.[\pL\pN-]+)+`)
)

// nameAfter finds in after the name of the tenant or user that word introduces. It returns 0, 0 for none.
func nameAfter(before, word, after string) (start, end int) {
	owner := strings.ToLower(word)
	for _, suffix := range []string{"id", "name", "s"} {
		owner = strings.TrimSuffix(owner, suffix)
	}
	if !owners[owner] {
		return 0, 0
	}
	for group := labelledName.FindStringSubmatchIndex(after); len(group) > 2; group = group[2:] {
		if group[2] >= 0 {
			return group[2], group[3]
		}
	}
	match := bareName.FindStringSubmatch(after)
	if match == nil {
		return 0, 0
	}
	separator, name, next := match[1], match[2], strings.TrimSpace(match[3])
	if first, _, _ := strings.Cut(strings.ToLower(name), " "); notNames[first] || isParticiple(first) {
		return 0, 0
	}
	isName := beforeOwner[lastWord(before)] || afterName[next] || isParticiple(next)
	if separator != " " {
		isName = word == "tenant" // As in tenant-acme, but not user-agent.
	}
	if !isName {
		return 0, 0
	}
	return len(separator), len(separator) + len(name)
}

func isParticiple(word string) bool {
	return len(word) > len("fred") && (strings.HasSuffix(word, "ed") || strings.HasSuffix(word, "ing"))
}

func isDigit(b byte) bool  { return '0' <= b && b <= '9' }
func isLetter(b byte) bool { return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' }
