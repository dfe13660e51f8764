/** The broker did not start, refused a control, or is no longer running. */
export class TestError extends Error {
  override name = "TestError";
}
