package value

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
)

// mostExponent bounds the digits that a short spelling can stand for.
const mostExponent = 1000

// A decimal is 0.digits times ten to the point. Its digits neither start nor end with 0, and zero has none.
type decimal struct {
	negative bool
	digits   string
	point    int
	// places is how many digits followed the decimal mark as it was written.
	places int
}

func allDigits(text string) bool { return strings.TrimLeft(text, "0123456789") == "" }

func parseDecimal(text string) (d decimal, ok bool) {
	if text == "" || text[0] > '9' {
		return d, false
	}
	if text[0] == '-' || text[0] == '+' {
		d.negative, text = text[0] == '-', text[1:]
	}
	exponent := 0
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		var err error
		exponent, err = strconv.Atoi(text[at+1:])
		if err != nil || exponent > mostExponent || exponent < -mostExponent {
			return decimal{}, false
		}
		text = text[:at]
	}
	whole, fraction, _ := strings.Cut(text, ".")
	if len(whole)+len(fraction) == 0 || !allDigits(whole) || !allDigits(fraction) {
		return decimal{}, false
	}
	significant := strings.TrimLeft(whole+fraction, "0")
	d.digits, d.point, d.places = strings.TrimRight(significant, "0"), len(significant)-len(fraction)+exponent, max(len(fraction)-exponent, 0)
	if d.digits == "" {
		return decimal{places: d.places}, true
	}
	return d, true
}

// scale is the fewest decimal places that spell it.
func (d decimal) scale() int { return max(len(d.digits)-d.point, 0) }

// units returns it as a count of the last of so many decimal places, which must be enough.
func (d decimal) units(places int) *big.Int {
	n, _ := new(big.Int).SetString("0"+d.digits+strings.Repeat("0", d.point-len(d.digits)+places), 10) // It is all digits.
	if d.negative {
		n.Neg(n)
	}
	return n
}

func (d decimal) String() string { return spellUnits(d.units(d.scale()), d.scale()) }

func tenTo(power int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(power)), nil)
}

func spellUnits(units *big.Int, places int) string {
	return new(big.Rat).SetFrac(units, tenTo(places)).FloatString(places)
}

// numberKey puts the infinities and NaN where PostgreSQL does.
func numberKey(text string) (string, bool) {
	d, ok := parseDecimal(text)
	if !ok {
		key, special := specialNumbers[text]
		return key, special
	}
	if d.digits == "" {
		return "2", true
	}
	key := append(binary.BigEndian.AppendUint32([]byte{'3'}, uint32(d.point)^1<<31), d.digits...)
	if d.negative {
		for i := range key {
			key[i] = ^key[i]
		}
		key[0] = '1'
		key = append(key, 0xff) // so that fewer digits come after more
	}
	return string(key), true
}

var specialNumbers = map[string]string{"-Infinity": "0", "Infinity": "4", "NaN": "5"}

// A Sum adds numbers exactly, so the order of the rows cannot change it. A float counts as the decimal that spells it.
type Sum struct {
	units  big.Int
	places int
}

// Adds returns an error unless the type's values can be added.
func (t *Type) Adds() error {
	if t.Kind != "" && t.Kind != wire.ColumnNumber {
		return errors.New("does not hold numbers, so it has no sum or average")
	}
	return nil
}

// Add adds a cell that is not null.
func (s *Sum) Add(cell any) error {
	d, ok := parseDecimal(Spell(cell))
	if !ok {
		return errors.New("cannot be added up, as a row has something there that is not a finite number")
	}
	if d.places > s.places {
		s.units.Mul(&s.units, tenTo(d.places-s.places))
		s.places = d.places
	}
	s.units.Add(&s.units, d.units(s.places))
	return nil
}

// Total returns the sum, with as many decimal places as any number in it.
func (s *Sum) Total() json.Number { return json.Number(spellUnits(&s.units, s.places)) }

// Over returns the sum divided by a count above zero, to at least 17 significant digits.
func (s *Sum) Over(count int64) json.Number {
	const significant = 17
	divisor := new(big.Int).Mul(tenTo(s.places), big.NewInt(count))
	leadingZeros := len(divisor.String()) - len(new(big.Int).Abs(&s.units).String())
	text := new(big.Rat).SetFrac(&s.units, divisor).FloatString(max(significant+leadingZeros, s.places, 4))
	return json.Number(strings.TrimSuffix(strings.TrimRight(text, "0"), "."))
}
