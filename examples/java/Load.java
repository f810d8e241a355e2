// Opens a model on Reprise. Arguments: Reprise's library, and the model. No test runs this.

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtEpDevice;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.util.List;
import java.util.Map;

public final class Load {
  private static final String PROVIDER = "RepriseExecutionProvider";

  public static void main(String[] arguments) throws OrtException {
    OrtEnvironment env = OrtEnvironment.getEnvironment();
    env.registerExecutionProviderLibrary(PROVIDER, arguments[0]);
    List<OrtEpDevice> device =
        env.getEpDevices().stream().filter(d -> d.getEpName().equals(PROVIDER)).limit(1).toList();
    OrtSession.SessionOptions options = new OrtSession.SessionOptions();
    options.addExecutionProvider(device, Map.of());
    try (OrtSession session = env.createSession(arguments[1], options)) {
      System.out.println(session.getInputNames());
    }
  }
}
