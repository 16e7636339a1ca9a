package main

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

func printFigures(figures []figure) {
	for _, f := range figures {
		if f.target.most {
			atMost(f.what, f.got, f.target.limit)
		} else {
			atLeast(f.what, f.got, f.target.limit)
		}
	}
}
