using System.Diagnostics;
using System.Text.Json.Nodes;

var command = new ProcessStartInfo("leveret", "--test") { RedirectStandardInput = true, RedirectStandardOutput = true };
using var broker = Process.Start(command)!;
var amqpUrl = (string)JsonNode.Parse(broker.StandardOutput.ReadLine()!)!["amqp_url"]!;

Console.WriteLine(amqpUrl); // Run the tests here.

broker.StandardInput.Close(); // The broker exits when its stdin closes.
broker.WaitForExit();
