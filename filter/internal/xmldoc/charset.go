package xmldoc

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

var declaration = regexp.MustCompile(`^\s*<\?xml\s[^>]*?encoding\s*=\s*["']([^"']*)["']`)

func toUTF8(text, charset string) (string, error) {
	if charset == "" {
		if m := declaration.FindStringSubmatch(text[:min(len(text), 256)]); m != nil {
			charset = m[1]
		}
	}
	charset = strings.ToLower(charset)
	// .NET declares UTF-16 on strings that are then sent as UTF-8. Real UTF-16
	// has a zero in its first character.
	wide := strings.Contains(text[:min(len(text), 2)], "\x00")
	if charset == "" || charset == "utf-8" || strings.HasPrefix(charset, "utf-16") && !wide {
		return text, nil
	}
	encoding, err := htmlindex.Get(charset)
	if err != nil {
		return "", fmt.Errorf("the encoding %.60q is not known; send UTF-8", charset)
	}
	if text, err = encoding.NewDecoder().String(text); err != nil {
		return "", fmt.Errorf("it is not valid %s: %w", charset, err)
	}
	return text, nil
}

var laterVersion = regexp.MustCompile(`^\s*<\?xml\s+version\s*=\s*["']1\.([1-9])["']`)

// asVersion10 has any version 1.x read as 1.0, as the standard asks of a reader of 1.0. encoding/xml would refuse it.
func asVersion10(text string) string {
	if at := laterVersion.FindStringSubmatchIndex(text[:min(len(text), 256)]); at != nil {
		return text[:at[2]] + "0" + text[at[3]:]
	}
	return text
}
