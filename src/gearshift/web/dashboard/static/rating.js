// Thumbs go through the feedback API, under a rater of their own so that they replace nobody else's.
const form = document.getElementById("rating");
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const output = form.querySelector("output");
  const rating = {
    thread: JSON.parse(form.dataset.thread),
    rating: event.submitter.value,
    comment: form.elements.comment.value,
    rater: "dashboard",
  };
  try {
    // Not the document's own address, in which fetch refuses a user name and password.
    const response = await fetch(new URL("v1/feedback", location.origin + location.pathname), {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(rating),
    });
    const reply = await response.json();
    if (reply.stored) location.reload();
    else output.value = response.ok ? "Saved, and waiting for the database." : `Not saved: ${reply.detail}`;
  } catch {
    output.value = "Not saved: the server did not answer.";
  }
});
