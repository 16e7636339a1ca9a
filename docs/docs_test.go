// Package docs checks that the manual agrees with itself and with the broker.
package docs

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/internal/testkit"
)

var (
	fenced    = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	codeSpan  = regexp.MustCompile("`[^`\n]+`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notAnchor = regexp.MustCompile(`[^\p{L}\p{N}_ -]`)
	word      = regexp.MustCompile(`\w+`)
)

// pages returns the text of each page, by its path.
func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("*.md")
	testkit.Must(t, err)
	recipes, err := filepath.Glob(filepath.Join("recipes", "*.md"))
	testkit.Must(t, err)
	all := map[string]string{}
	for _, path := range slices.Concat(paths, recipes, []string{filepath.Join("..", "README.md"), filepath.Join("..", "CHANGELOG.md")}) {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		all[path] = string(text)
	}
	return all
}

func TestEveryLinkResolvesAndEveryPageIsLinked(t *testing.T) {
	all, linked := pages(t), map[string]bool{filepath.Join("..", "README.md"): true}
	for path, text := range all {
		for _, found := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(fenced.ReplaceAllString(text, ""), "code"), -1) {
			if strings.Contains(found[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(found[1], "#")
			target := path
			if file != "" {
				target = strings.TrimPrefix(filepath.Join(filepath.Dir(path), file), filepath.FromSlash("../docs/"))
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is not there", path, found[1])
			} else if anchor != "" && !slices.Contains(anchors(all[target]), anchor) {
				t.Errorf("%s links to %s, but that page has only %v", path, found[1], anchors(all[target]))
			}
		}
	}
	for path := range all {
		if !linked[path] {
			t.Errorf("no page links to %s", path)
		}
	}
}

func anchors(text string) (all []string) {
	for _, found := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		all = append(all, strings.ReplaceAll(notAnchor.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return all
}

// configKeys lists the keys at and beneath a type, each as a path from the top.
func configKeys(t reflect.Type, above []string) (keys [][]string) {
	switch t.Kind() {
	case reflect.Map, reflect.Slice, reflect.Pointer:
		return configKeys(t.Elem(), above)
	case reflect.Struct:
		for field := range t.Fields() {
			switch key, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
			case options == "inline":
				keys = append(keys, configKeys(field.Type, above)...)
			case key != "" && key != "-":
				path := append(slices.Clone(above), key)
				keys = append(append(keys, path), configKeys(field.Type, path)...)
			}
		}
	}
	return keys
}

func TestEveryConfigKeyIsOnThePageThatItsSectionLinksTo(t *testing.T) {
	all := pages(t)
	for _, key := range configKeys(reflect.TypeFor[broker.Config](), nil) {
		page := "configuration.md"
		if row := regexp.MustCompile("(?m)^\\| `" + key[0] + "` .*\\(([\\w-]+\\.md)[^)]*\\) \\|$").FindStringSubmatch(all[page]); row != nil && len(key) > 1 {
			page = row[1]
		}
		code := append(fenced.FindAllString(all[page], -1), codeSpan.FindAllString(all[page], -1)...)
		if !slices.Contains(word.FindAllString(strings.Join(code, " "), -1), key[len(key)-1]) {
			t.Errorf("%s does not mention %s", page, strings.Join(key, "."))
		}
	}
}

func TestEveryConfigInThePagesLoads(t *testing.T) {
	keys := configKeys(reflect.TypeFor[broker.Config](), nil)
	firstKey := regexp.MustCompile(`(?m)^(\w+):`)
	for path, text := range pages(t) {
		for _, block := range fenced.FindAllStringSubmatch(text, -1) {
			first := firstKey.FindStringSubmatch(block[2])
			if block[1] != "yaml" || first == nil || !slices.ContainsFunc(keys, func(key []string) bool { return key[0] == first[1] }) {
				continue // it is not a broker's config
			}
			file := filepath.Join(t.TempDir(), "example.yaml")
			testkit.Must(t, os.WriteFile(file, []byte(block[2]), 0o600))
			if _, err := broker.LoadConfig(file); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
