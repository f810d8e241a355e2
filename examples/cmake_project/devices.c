/* Prints the adapters as JSON. This needs no ONNX Runtime. */
#include <reprise/reprise.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  const size_t size = RepriseDescribeDevices(NULL, 0);
  char* text = size > 0 ? malloc(size) : NULL;
  if (text == NULL) return EXIT_FAILURE;
  RepriseDescribeDevices(text, size);
  puts(text);
  free(text);
  return EXIT_SUCCESS;
}
