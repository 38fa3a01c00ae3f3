export { UnladenError } from "./error.js";
export { Module } from "./module.js";
