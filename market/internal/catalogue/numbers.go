package catalogue

import (
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/market/internal/mql"
)

var (
	// figures leaves out 1,5 and 5m, which have two meanings.
	figures = regexp.MustCompile(`^(-?)\p{Sc}?((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(k|bn)?$`)
	units   = strings.Fields("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen")
	tens    = strings.Fields("twenty thirty forty fifty sixty seventy eighty ninety")
	scales  = map[string]int64{"dozen": 12, "hundred": 100, "thousand": 1e3, "k": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9}
)

// readNumber reads a number as people write one: 1,500, $20, 2.5k, 5 million, twenty-five or half a million. It returns
// it in figures, and how many words it took, or 0.
func readNumber(words []string) (number string, used int) {
	folded := make([]string, min(len(words), 6), 8)
	for i := range folded {
		folded[i] = mql.Fold(words[i])
	}
	folded = append(folded, "", "", "")
	amount, used := readAmount(folded)
	if used == 0 {
		return "", 0
	}
	for last := int64(1); scales[folded[used]] > last; used++ {
		last = scales[folded[used]]
		amount.Mul(amount, big.NewRat(last, 1))
	}
	if used == 1 && mql.IsNumber(words[0]) {
		return words[0], 1 // Its zeros may be those of a code.
	}
	places, _ := amount.FloatPrec()
	return amount.FloatString(places), used
}

func readAmount(words []string) (amount *big.Rat, used int) {
	if found := figures.FindStringSubmatch(words[0]); found != nil {
		amount, _ = new(big.Rat).SetString(found[1] + strings.ReplaceAll(found[2], ",", "")) // The pattern lets only a decimal through.
		return amount.Mul(amount, big.NewRat(max(scales[found[3]], 1), 1)), 1
	}
	ten, unit, hyphened := strings.Cut(words[0], "-")
	used = 1
	if !hyphened {
		unit, used = words[1], 2
	}
	switch t, u := slices.Index(tens, ten), slices.Index(units[:10], unit); {
	case t >= 0 && u > 0:
		return big.NewRat(int64(20+10*t+u), 1), used
	case t >= 0 && !hyphened:
		return big.NewRat(int64(20+10*t), 1), 1
	case slices.Contains(units, words[0]):
		return big.NewRat(int64(slices.Index(units, words[0])), 1), 1
	case words[0] == "a" && scales[words[1]] > 0:
		return big.NewRat(1, 1), 1
	case words[0] == "half" && words[1] == "a" && scales[words[2]] > 0:
		return big.NewRat(1, 2), 2
	}
	return nil, 0
}
