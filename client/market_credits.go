package client

import (
	"fmt"
	"strconv"
	"strings"
)

// Credits is money, in whole cents. Text and JSON spell it as a decimal number of credits, such as 20.50.
type Credits int64

// MostCredits is the largest price or deposit. It leaves room to raise one by a percentage within 64 bits.
const MostCredits Credits = 1e13

// ParseCredits reads an amount of zero or more, with at most two decimals.
func ParseCredits(text string) (Credits, error) {
	whole, cents, _ := strings.Cut(text, ".")
	cents = strings.TrimRight(cents, "0")
	n, err := strconv.ParseUint(whole+(cents + "00")[:2], 10, 63)
	if err != nil || whole == "" || len(cents) > 2 || Credits(n) > MostCredits {
		return 0, fmt.Errorf("%q is not an amount; write a number from 0 to %d with at most two decimals, such as 20.50",
			text, MostCredits/100)
	}
	return Credits(n), nil
}

func (c Credits) String() string {
	if c < 0 {
		return "-" + (-c).String()
	}
	return fmt.Sprintf("%d.%02d", c/100, c%100)
}

// MarshalJSON implements json.Marshaler.
func (c Credits) MarshalJSON() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalJSON implements json.Unmarshaler. A balance may be negative, or larger than MostCredits.
func (c *Credits) UnmarshalJSON(text []byte) error {
	whole, cents, _ := strings.Cut(string(text), ".")
	n, err := strconv.ParseInt(whole+(cents + "00")[:2], 10, 63)
	if err != nil || len(cents) > 2 {
		return fmt.Errorf("%s is not an amount; write a number with at most two decimals, such as 20.50", text)
	}
	*c = Credits(n)
	return nil
}
