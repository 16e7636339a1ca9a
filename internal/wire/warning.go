package wire

// NoticeWarning is a sign that the interest may not mean what its author thinks.
const NoticeWarning = "warning"
