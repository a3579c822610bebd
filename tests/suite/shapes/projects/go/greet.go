package greet

import "example.com/words"

func Greet(name string) string {
	return words.Goodbye + ", " + name
}
