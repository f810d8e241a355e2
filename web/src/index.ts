import * as api from "./api.js";

export * from "./api.js";
export default api;
