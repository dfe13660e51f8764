// Reads a form's fields, and posts them to the broker.

/**
 * All but its file.
 * @param {HTMLFormElement} form
 * @returns {URLSearchParams}
 */
export function fieldsOf(form) {
  const entries = [...new FormData(form)];
  return new URLSearchParams(entries.flatMap(([name, value]) => (typeof value === "string" ? [[name, value]] : [])));
}

/**
 * @param {HTMLFormElement} form
 * @returns {File | null}
 */
export function fileOf(form) {
  const file = new FormData(form).get("file");
  return file instanceof File ? file : null;
}

/**
 * A file is sent as the body, with the other fields in the address.
 * @param {HTMLFormElement} form
 * @param {string} address
 * @param {AbortSignal | null} [signal]
 * @returns {Promise<Response>}
 */
export function post(form, address, signal = null) {
  const [url, file, fields] = [new URL(address, location.href), fileOf(form), fieldsOf(form)];
  if (file) for (const [name, value] of fields) url.searchParams.append(name, value);
  return fetch(url, { method: "POST", headers: { "X-Leveret": "action" }, body: file ?? fields, signal });
}

/**
 * Why the broker refused a request.
 * @param {Response} response
 * @returns {Promise<string>}
 */
export async function reasonOf(response) {
  const answer = await response.json().catch(() => ({}));
  return answer.reason ?? `The broker answered with status ${response.status}.`;
}
