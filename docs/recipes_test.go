package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// Each block of code in a recipe must be consecutive lines of the program that the page last linked to.
func TestTheRecipesShowTheirProgramsAsTheyAre(t *testing.T) {
	programOrCode := regexp.MustCompile("(?ms)\\]\\((\\S+\\.(?:go|js))\\)|^```(go|js)\n(.*?)^```")
	indent := regexp.MustCompile(`(?m)^[ \t]+`)
	for path, text := range pages(t) {
		if filepath.Dir(path) != "recipes" {
			continue
		}
		program, shown := "", map[string]bool{}
		for _, found := range programOrCode.FindAllStringSubmatch(text, -1) {
			if found[1] != "" {
				program = filepath.Join("recipes", found[1])
				continue
			}
			source, err := os.ReadFile(program)
			testkit.Must(t, err)
			if !strings.Contains(indent.ReplaceAllString(string(source), ""), "\n"+indent.ReplaceAllString(found[3], "")) {
				t.Errorf("%s shows code that is not in %s:\n%s", path, program, found[3])
			}
			shown[found[2]] = true
		}
		if !shown["go"] || !shown["js"] {
			t.Errorf("%s must show its program in Go and in Node", path)
		}
	}
}
