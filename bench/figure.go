package main

import "context"

// A figure is a result with its target.
type figure struct {
	what   string
	got    float64
	target bound
}

// A bound is the least that a figure should be, or the most.
type bound struct {
	limit float64
	most  bool
}

// printing makes a benchmark that prints the figures of a measurement.
func printing(measure func(context.Context) ([]figure, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		figures, err := measure(ctx)
		if err != nil {
			return err
		}
		for _, f := range figures {
			if f.target.most {
				atMost(f.what, f.got, f.target.limit)
			} else {
				atLeast(f.what, f.got, f.target.limit)
			}
		}
		return nil
	}
}
