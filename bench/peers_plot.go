package main

import (
	"fmt"
	"strings"
)

// A barPlot has a horizontal bar for each contender, on a scale that starts at 0.
type barPlot struct {
	file, title string
	bars        []bar
}

type bar struct {
	name  string
	value float64
	label string
	ours  bool
}

// summary says in words what the plot shows.
func (p barPlot) summary() string {
	parts := []string{p.title}
	for _, b := range p.bars {
		parts = append(parts, b.name+": "+b.label)
	}
	return strings.Join(parts, ". ")
}

func (p barPlot) save() error {
	const left, top, width, pitch, thickness = 185.0, 38.0, 420.0, 26.0, 18.0
	svg := newPicture(p.title, top+pitch*float64(len(p.bars))+6)
	svg.text(left, top-16, "start", p.title)
	var longest float64
	for _, b := range p.bars {
		longest = max(longest, b.value)
	}
	for i, b := range p.bars {
		y, length, colour := top+pitch*float64(i), width*b.value/longest, "#999"
		if b.ours {
			colour = "#0072b2"
		}
		svg.text(left-8, y+13, "end", b.name)
		fmt.Fprintf(svg, "<rect x=\"%.0f\" y=\"%.0f\" width=\"%.1f\" height=\"%.0f\" fill=%q/>\n", left, y, length, thickness, colour)
		svg.text(left+length+6, y+13, "start", b.label)
	}
	return svg.save(p.file)
}
