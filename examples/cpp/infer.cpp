// Usage: infer MODEL SIZE...   Prints the mean time of an inference, then "MS :NAME" for each layer.
#include <cstdio>
#include <cstdlib>
#include <opencv2/dnn.hpp>
#include <vector>

constexpr int kWarmUp = 3, kTimed = 10;

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fprintf(stderr, "usage: infer MODEL SIZE...\n");
    return 2;
  }
  const char* threads = std::getenv("MATRIX_THREADS");
  if (threads && *threads) cv::setNumThreads(std::atoi(threads));

  std::vector<int> shape;
  for (int i = 2; i < argc; ++i) shape.push_back(std::atoi(argv[i]));
  cv::Mat input(shape, CV_32F);
  cv::randu(input, 0, 1);

  cv::dnn::Net net = cv::dnn::readNetFromONNX(argv[1]);
  const std::vector<cv::String> names = net.getLayerNames();
  std::vector<double> layer_ticks(names.size()), ticks;
  cv::TickMeter meter;
  for (int run = -kWarmUp; run < kTimed; ++run) {
    if (run >= 0) meter.start();
    net.setInput(input);
    net.forward();
    if (run < 0) continue;
    meter.stop();
    net.getPerfProfile(ticks);
    for (size_t i = 0; i < ticks.size() && i < names.size(); ++i) layer_ticks[i] += ticks[i];
  }

  std::printf("inference: %.4f ms\n", meter.getTimeMilli() / kTimed);
  for (size_t i = 0; i < names.size(); ++i) {
    // A layer that was fused into another has no ticks.
    const double ms = layer_ticks[i] * 1e3 / cv::getTickFrequency() / kTimed;
    if (ms > 0) std::printf("%.4f :%s\n", ms, names[i].c_str());
  }
}
