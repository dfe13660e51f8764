package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
)

func main() {
	broker := exec.Command("leveret", "--test")
	broker.Stderr = os.Stderr
	stdin, _ := broker.StdinPipe()
	stdout, _ := broker.StdoutPipe()
	if err := broker.Start(); err != nil {
		panic(err)
	}
	defer broker.Wait()
	defer stdin.Close() // The broker exits when its stdin closes.
	var addresses map[string]any
	if err := json.NewDecoder(stdout).Decode(&addresses); err != nil {
		panic(err)
	}

	fmt.Println(addresses["amqp_url"]) // Run the tests here.
}
