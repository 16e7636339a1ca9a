// Package spelling measures how alike two words are, for "did you mean".
package spelling

// Distance returns how many slips turn a into b: a byte added, dropped or
// changed, or two neighbours swapped. It takes time in proportion to the
// product of their lengths.
func Distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(row[j], old[j+1], old[j]) + 1
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
