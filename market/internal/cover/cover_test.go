package cover

import (
	"encoding/json"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

func drawCondition(t *rapid.T, depth int) mql.Condition[int] {
	if depth > 0 && rapid.Bool().Draw(t, "nest") {
		return mql.Join(rapid.SampledFrom([]string{mql.And, mql.Or}).Draw(t, "joiner"), drawCondition(t, depth-1), drawCondition(t, depth-1))
	}
	return mql.Condition[int]{
		Op:     rapid.SampledFrom([]string{"=", "!=", "<", "<=", ">", ">=", mql.IsNull, mql.IsNotNull}).Draw(t, "op"),
		Column: rapid.IntRange(0, 1).Draw(t, "column"),
		Values: []string{rapid.SampledFrom([]string{"-1", "-0.5", "0", "1", "1.0", "1.5", "3"}).Draw(t, "value")},
	}
}

// The first column holds integers and no nulls, and the second anything.
func TestPossibleAgreesWithTryingRows(t *testing.T) {
	columns := []rowset.Column{{Type: value.Number}, {Type: value.Number}}
	seconds := []any{nil}
	for quarter := -8; quarter <= 16; quarter++ {
		seconds = append(seconds, json.Number(fmt.Sprint(float64(quarter)/4)))
	}
	rapid.Check(t, func(t *rapid.T) {
		asked, sold := drawCondition(t, 2), drawCondition(t, 2)
		meetsAsked, _ := rowset.NewFilter(asked.Conjuncts(), columns)
		meetsSold, _ := rowset.NewFilter(sold.Conjuncts(), columns)
		uncovered := false
		for first := -2; first <= 4; first++ {
			for _, second := range seconds {
				row := rowset.Row{json.Number(fmt.Sprint(first)), second}
				needed, _ := meetsAsked(row)
				held, _ := meetsSold(row)
				uncovered = uncovered || needed && !held
			}
		}
		got := Possible([]mql.Condition[int]{asked, sold.Complement()}, func(column int) Column {
			return Column{Type: value.Number, NotNull: column == 0, Whole: column == 0}
		})
		if got != uncovered {
			t.Fatalf("that a row meets %v but not %v is said to be %v", asked, sold, got)
		}
	})
}
