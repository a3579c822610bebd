package greet

import (
	"os/exec"
	"testing"
)

func TestGreet(t *testing.T) {
	name, err := exec.Command("sample-name").Output()
	if err != nil {
		t.Fatal(err)
	}
	if greeting := Greet(string(name)); greeting != "Hello, Ada" {
		t.Errorf("the greeting is %s", greeting)
	}
}
