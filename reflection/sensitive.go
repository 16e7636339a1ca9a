package reflection

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

// Fields says what the tree should split on, and what it must not. Each names a field and all that lies within it.
type Fields struct {
	// Split lists fields for traffic analysis to split on before any other, in this order, whatever they look like.
	Split []filter.Field `yaml:"split"`
	// Never lists fields that no policy and no subscriber may grow channels for.
	Never []filter.Field `yaml:"never"`
}

func (f Fields) check() error {
	if slices.Contains(slices.Concat(f.Split, f.Never), filter.Field{}) {
		return errors.New("reflection.fields has an empty entry; name a field, or remove it")
	}
	if i := slices.IndexFunc(f.Split, f.forbids); i >= 0 {
		return fmt.Errorf("reflection.fields has %s under both split and never; keep one", f.Split[i])
	}
	return nil
}

func (f Fields) forbids(field filter.Field) bool {
	return slices.ContainsFunc(f.Never, func(never filter.Field) bool {
		rest, within := strings.CutPrefix(field.String(), never.String())
		return within && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// guards reports whether a field, or one of its values, looks like a secret or an address, and nobody asked for it. A
// subject is stored, logged and shown far more freely than a payload is.
func (f Fields) guards(field filter.Field, values ...filter.Value) bool {
	return !slices.Contains(f.Split, field) && sensitiveName(field) || f.guardsValue(field, values)
}

func (f Fields) guardsValue(field filter.Field, values []filter.Value) bool {
	return !slices.Contains(f.Split, field) && slices.ContainsFunc(values, sensitiveValue)
}

var nameWord = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)

// wordsOf divides a field's spelling at its punctuation and its capitals, and lowers the case.
func wordsOf(field filter.Field) []string {
	words := nameWord.FindAllString(field.String(), -1)
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	return words
}

func lastWord(field filter.Field) string {
	if words := wordsOf(field); len(words) > 0 {
		return words[len(words)-1]
	}
	return ""
}

// sensitiveWords matches the words of a name, joined by spaces: a secret anywhere in it, or an address at its end.
var sensitiveWords = regexp.MustCompile(
	`(?:token|secret|password|passwd|passphrase|passcode|credential|cookie|(?:api|access|private|signing|licen[cs]e|encryption) ?key)s?\b` +
		`|\b(?:authorization|bearer|jwt|pwd|otp|cvv|cvc|ssn|iban|passport)\b` +
		`|(?:email|phone|address|addr|street)(?:e?s| number| line)?$` +
		`|\b(?:auth|pass|pin|pan|mail|mobile|tel|msisdn|ip|ipv|mac|signature|forwarded for|session(?: ?(?:id|key))?|(?:card|account) ?(?:number|no)|credit ?card)$`)

func sensitiveName(field filter.Field) bool {
	return sensitiveWords.MatchString(strings.Join(wordsOf(field), " "))
}

var (
	sensitiveText = regexp.MustCompile(strings.Join([]string{
		`[^\s@]@[^\s@]+\.\pL{2}`, // an email address
		`://`,                    // a URL
		`^(?:[0-9A-Fa-f]{2}[:-]){5}[0-9A-Fa-f]{2}$`,             // a hardware address
		`^\+\d[\d ().-]{7,}$|^\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}$`, // a telephone number
		`^(?:\d{4}[ -]?){3}\d{3,4}$|^\d{3}-\d\d-\d{4}$`,         // a card's or a person's number
		`^[A-Z]{2}\d\d ?(?:[A-Z\d] ?){11,30}$`,                  // a bank account
		`(?i)^\d+\w? .*\b(?:street|st|road|rd|avenue|ave|lane|drive|boulevard|blvd)\b`,
		`^(?:(?i:bearer|basic) \S{8}|eyJ|-----BEGIN|(?:AKIA|ASIA)[A-Z\d]{12}|(?:[sprw]k|tok|gh[pousr]|xox[a-z]|glpat|whsec)[_-]\w{4})`,
	}, "|"))
	longRun = regexp.MustCompile(`[A-Za-z\d+/]{20,}`)
)

func sensitiveValue(value filter.Value) bool {
	const shortest, longestRead = 6, 512
	text := value.Text()
	if len(text) < shortest {
		return false
	}
	text = text[:min(len(text), longestRead)]
	if _, err := netip.ParseAddr(text); err == nil {
		return true
	}
	if _, err := netip.ParseAddrPort(text); err == nil {
		return true
	}
	// Words have no digits in their midst, and an id such as a UUID is broken up by dashes.
	random := slices.ContainsFunc(longRun.FindAllString(text, -1), func(run string) bool {
		return strings.ContainsAny(strings.TrimRight(run, "0123456789"), "0123456789")
	})
	return random || sensitiveText.MatchString(text)
}
