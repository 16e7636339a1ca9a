package spelling

import "testing"

func TestDistance(t *testing.T) {
	for words, want := range map[[2]string]int{
		{"", ""}: 0, {"", "len"}: 3, {"lower", "lower"}: 0, {"lowr", "lower"}: 1, {"ctiy", "city"}: 1, {"kitten", "sitting"}: 3,
	} {
		if got, back := Distance(words[0], words[1]), Distance(words[1], words[0]); got != want || back != want {
			t.Errorf("%q: got %d and %d, want %d", words, got, back, want)
		}
	}
}
