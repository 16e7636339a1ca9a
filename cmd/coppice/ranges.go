package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A rangeFlag is a flag that takes "MOST" or "LEAST..MOST".
type rangeFlag[T cmp.Ordered] struct {
	least, most T
	isRange     bool

	parse func(string) (T, error)
	// kind is the flag's type, and hint says what to write.
	kind, hint string
}

func delayFlag() rangeFlag[time.Duration] {
	return rangeFlag[time.Duration]{parse: wire.ParseLength, kind: "duration", hint: "write a length of time, as in 500ms, or a rising range, as in 50ms..2s"}
}

func priceFlag() rangeFlag[float64] {
	return rangeFlag[float64]{kind: "float64", hint: "write credits an hour, as in 5, or a rising range, as in 2..5", parse: func(text string) (float64, error) {
		price, err := strconv.ParseFloat(text, 64)
		if math.IsInf(price, 0) {
			err = strconv.ErrRange
		}
		return price, err
	}}
}

// Set implements pflag.Value.
func (r *rangeFlag[T]) Set(text string) error {
	low, high, isRange := strings.Cut(text, "..")
	if !isRange {
		low, high = "0", low
	}
	var zero T
	least, lowErr := r.parse(low)
	most, highErr := r.parse(high)
	rises := zero <= least && least <= most // and neither is NaN
	if lowErr != nil || highErr != nil || !rises {
		return errors.New(r.hint)
	}
	r.least, r.most, r.isRange = least, most, isRange
	return nil
}

// String implements pflag.Value.
func (r *rangeFlag[T]) String() string {
	if r.isRange {
		return fmt.Sprintf("%v..%v", r.least, r.most)
	}
	return fmt.Sprint(r.most)
}

// Type implements pflag.Value.
func (r *rangeFlag[T]) Type() string { return r.kind }
