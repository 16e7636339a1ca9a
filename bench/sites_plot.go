package main

import "fmt"

type chanePoint struct{ x, y float64 }

// A chanePlot is a line chart whose axes start at 0.
type chanePlot struct {
	title, x   string
	xMax, yMax float64
	names      []string
	curves     [][]chanePoint
}

// add adds a curve, and prints its figures.
func (p *chanePlot) add(name string, curve []chanePoint) {
	if len(p.curves) == 0 {
		fmt.Printf("%s\n%-32s", p.title, p.x)
		for _, point := range curve {
			fmt.Printf(" %6g", point.x)
		}
		fmt.Println()
	}
	fmt.Printf("%-32s", name)
	for _, point := range curve {
		fmt.Printf(" %6.5s", fmt.Sprintf("%.3f", point.y))
	}
	fmt.Println()
	p.names, p.curves = append(p.names, name), append(p.curves, curve)
}

// save writes the chart as SVG into docs/images.
func (p *chanePlot) save(name string) error {
	const left, top, width, height, ticks = 55.0, 40.0, 400.0, 220.0, 5
	colours := []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00"}
	dashes := []string{"none", "7 3", "none", "2 3", "none", "7 3"}
	at := func(point chanePoint) (float64, float64) {
		return left + width*point.x/p.xMax, top + height*(1-point.y/p.yMax)
	}
	svg := newPicture(p.title, 310)
	svg.text(left, top-18, "start", p.title)
	svg.text(left+width/2, top+height+38, "middle", p.x)
	for i := range ticks + 1 {
		tick := chanePoint{p.xMax * float64(i) / ticks, p.yMax * float64(i) / ticks}
		x, y := at(tick)
		fmt.Fprintf(svg, `<path d="M%.0f %.0fh%.0f" stroke="#ddd"/>`+"\n", left, y, width)
		svg.text(left-8, y+4, "end", fmt.Sprintf("%.4g", tick.y))
		svg.text(x, top+height+18, "middle", fmt.Sprintf("%.4g", tick.x))
	}
	for i, curve := range p.curves {
		legend := top + 10 + 20*float64(i)
		fmt.Fprintf(svg, `<path fill="none" stroke-width="2" stroke=%q stroke-dasharray=%q d="M%.0f %.0fh22M`, colours[i], dashes[i], left+width+15, legend)
		for _, point := range curve {
			x, y := at(point)
			fmt.Fprintf(svg, " %.1f %.1f", x, y)
		}
		svg.WriteString("\"/>\n")
		svg.text(left+width+43, legend+4, "start", p.names[i])
	}
	return svg.save(name)
}
