package jsonscan

// compactMembers skips members in the form that programs nearly always write:
// a plain key outside the mask, a colon, a plain string, a word or a number with
// no exponent, and a comma. With no calls it keeps everything in registers.
//
// It stops at the first member that is otherwise, for scan to read. If only the
// comma is lacking it stops after the value instead, and says so.
func compactMembers(text string, i int, mask uint64) (_ int, afterValue bool) {
	for is(text, i, '"') {
		j := plain(text, i+1)
		if j+2 >= len(text) || text[j] != '"' || text[j+1] != ':' || mask&sketch(j-i-1, text[i+1]) != 0 {
			break
		}
		if j += 2; text[j] == '"' {
			if j = plain(text, j+1); j > len(text)-8 {
				for j < len(text) && isPlain(text[j]) {
					j++
				}
			}
			if !is(text, j, '"') {
				break
			}
			j++
		} else if text[j] > '9' {
			if j = word(text, j); j < 0 {
				break
			}
		} else {
			if text[j] == '-' {
				j++
			}
			if is(text, j, '0') {
				j++
			} else if j = digits(text, j); j < 0 {
				break
			}
			if is(text, j, '.') {
				j = digits(text, j+1)
			}
			if uint(j) >= uint(len(text)) || text[j]|0x20 == 'e' {
				break
			}
		}
		if !is(text, j, ',') {
			return j, true
		}
		i = j + 1
	}
	return i, false
}
