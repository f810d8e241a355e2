// Opens a model on Reprise. Arguments: Reprise's library, and the model. No test runs this.

using Microsoft.ML.OnnxRuntime;

const string Provider = "RepriseExecutionProvider";

var env = OrtEnv.Instance();
env.RegisterExecutionProviderLibrary(Provider, args[0]);
var device = env.GetEpDevices().First(d => d.EpName == Provider);
using var options = new SessionOptions();
options.AppendExecutionProvider(env, new[] { device }, new Dictionary<string, string>());
using var session = new InferenceSession(args[1], options);
Console.WriteLine(string.Join(", ", session.InputNames));
