module example.com/greet

go 1.22

require example.com/words v1.0.0
