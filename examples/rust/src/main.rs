//! Runs a model with one input of floats on Reprise, and prints its first output.
//!
//! Arguments: ONNX Runtime's library, Reprise's library, the model, and the values of one row.

use std::error::Error;

use ort::{session::Session, value::Tensor};

const PROVIDER: &str = "RepriseExecutionProvider";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [onnxruntime, reprise, model, row @ ..] = arguments.as_slice() else {
        return Err("usage: ONNXRUNTIME_LIBRARY REPRISE_LIBRARY MODEL VALUE...".into());
    };
    let row: Vec<f32> = row.iter().map(|value| value.parse()).collect::<Result<_, _>>()?;

    let env = ort::init_from(onnxruntime)?.build()?;
    env.register_ep_library(PROVIDER, reprise)?;
    let device = env.devices().find(|device| device.ep().is_ok_and(|name| name == PROVIDER));
    let mut session = Session::builder(&env)?
        .with_devices(device, None)?
        .with_config_entry("session.disable_cpu_ep_fallback", "1")?
        .commit_from_file(model)?;

    let outputs = session.run(ort::inputs![Tensor::from_array(([1, row.len()], row))?])?;
    println!("{:?}", outputs[0].try_extract_tensor::<f32>()?.1);
    Ok(())
}
