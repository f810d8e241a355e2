// The package as TypeScript sees it: here InferenceSession is still a namespace of types too.
import * as common from "onnxruntime-common";

import { reprise } from "./api.js";

export * from "onnxruntime-common";
export { reprise };
export default { ...common, reprise };
