package proxy

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// cellOf turns what a driver read into a cell. It keeps a number's digits, and spells bytes as PostgreSQL does.
func cellOf(read any, kind *value.Type) any {
	switch read := read.(type) {
	case int64:
		if at, ok := epochTime(read); ok && kind == value.Time {
			return spellTime(at)
		}
		return json.Number(strconv.FormatInt(read, 10))
	case float64:
		return floatCell(read, kind)
	case []byte:
		return fmt.Sprintf(`\x%x`, read)
	case string:
		if !utf8.ValidString(read) {
			return fmt.Sprintf(`\x%x`, read)
		}
		if kind == value.Number && mql.IsNumber(read) && json.Valid([]byte(read)) {
			return json.Number(read)
		}
	}
	return read
}

func floatCell(f float64, kind *value.Type) any {
	const julianEpoch, msInDay = 2440587.5, 86_400_000
	switch {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case kind == value.Time && 2e6 < f && f < 3e6:
		return spellTime(time.UnixMilli(int64(math.Round((f - julianEpoch) * msInDay))))
	case kind == value.Time && 1e8 <= f && f < 1e10:
		return spellTime(time.UnixMicro(int64(math.Round(f * 1e6))))
	}
	return json.Number(strconv.FormatFloat(f, 'f', -1, 64))
}

// epochTime reads a count since 1970, in whichever unit puts it between 1973 and 2286. No two units do.
func epochTime(n int64) (time.Time, bool) {
	switch {
	case 1e8 <= n && n < 1e10:
		return time.Unix(n, 0), true
	case 1e11 <= n && n < 1e13:
		return time.UnixMilli(n), true
	case 1e14 <= n && n < 1e16:
		return time.UnixMicro(n), true
	}
	return time.Unix(0, n), n >= 1e17
}

func spellTime(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05.999999999") }
