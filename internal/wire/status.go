package wire

// StatusSubject takes a StatusRequest and answers with a Status.
const StatusSubject = APIPrefix + "status"

// StatusRequest pages through the interests, busiest first.
type StatusRequest struct {
	Offset int `json:"offset,omitempty"`
	Limit  int `json:"limit,omitempty"`
}
