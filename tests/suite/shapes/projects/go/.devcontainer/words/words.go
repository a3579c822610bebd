package words

const (
	Hello   = "Hello"
	Goodbye = "Goodbye"
)
