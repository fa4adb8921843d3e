for (const block of document.querySelectorAll(".code")) {
  const [button, code] = block.children;
  button.hidden = false;
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP, or inside a frame, has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  };
}
