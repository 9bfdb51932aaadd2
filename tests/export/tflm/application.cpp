// An application as written for TFLite Micro, with the calls of its examples and of ESPHome.
#include <stdio.h>

#include "TensorFlowLite.h"
#include "tensorflow/lite/core/c/common.h"
#include "tensorflow/lite/micro/all_ops_resolver.h"
#include "tensorflow/lite/micro/cortex_m_generic/debug_log_callback.h"
#include "tensorflow/lite/micro/micro_error_reporter.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_log.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/micro/micro_profiler.h"
#include "tensorflow/lite/micro/recording_micro_interpreter.h"
#include "tensorflow/lite/micro/system_setup.h"
#include "tensorflow/lite/schema/schema_generated.h"
#include "tensorflow/lite/version.h"

#define CHECK(truth) do { if (!(truth)) { printf("failed: %s\n", #truth); return 1; } } while (0)

extern const unsigned char g_model[], g_total_model_data[];
extern const int g_model_len;

alignas(16) static uint8_t arena[8192], variable_arena[256];

static void fill(TfLiteTensor *input, int factor)
{
    for (size_t i = 0; i < input->bytes; ++i) input->data.int8[i] = static_cast<int8_t>(i * factor);
}

static void show(const TfLiteTensor *output)
{
    printf("answer");
    for (int i = 0; i < output->dims->data[1]; ++i) printf(" %d", tflite::GetTensorData<int8_t>(output)[i]);
    printf("\n");
}

static int any_arena_of_the_size_asked_for_is_the_one_used()
{
    tflite::MicroMutableOpResolver<3> resolver;
    CHECK(resolver.AddConv2D(tflite::Register_CONV_2D_INT8()) == kTfLiteOk);
    CHECK(resolver.AddDepthwiseConv2D() == kTfLiteOk && resolver.AddFullyConnected() == kTfLiteOk);
    const tflite::Model *model = tflite::GetModel(g_model);
    CHECK(model->version() == TFLITE_SCHEMA_VERSION && g_model_len <= 24);

    for (int skew = 1; skew < 3; ++skew) {
        uint8_t *const start = arena + skew;
        tflite::MicroInterpreter probe(model, resolver, start, 8000);
        CHECK(probe.AllocateTensors() == kTfLiteOk);
        const size_t needed = probe.arena_used_bytes();
        printf("needed %u\n", static_cast<unsigned>(needed));
        tflite::MicroInterpreter cramped(model, resolver, start, needed - 1);
        CHECK(cramped.AllocateTensors() == kTfLiteError && cramped.Invoke() == kTfLiteError);
        CHECK(!cramped.input(0));

        memset(arena, 0x5a, sizeof arena);
        tflite::MicroInterpreter interpreter(model, resolver, start, needed);
        CHECK(interpreter.AllocateTensors() == kTfLiteOk && interpreter.inputs_size() == 1);
        TfLiteTensor *input = interpreter.input(0), *output = interpreter.output(0);
        CHECK(input->type == kTfLiteInt8 && input->bytes == 189 && input->dims->size == 4);
        CHECK(input->dims->data[2] == 7 && !interpreter.input(1));
        CHECK(input->params.scale == SCALE && input->params.zero_point == ZERO_POINT);
        CHECK(input->data.uint8 >= start && input->data.uint8 + 189 <= start + needed);
        CHECK(interpreter.typed_input_tensor<int8_t>(0) && !interpreter.typed_input_tensor<float>(0));
        fill(input, 2 + skew);
        CHECK(interpreter.Invoke() == kTfLiteOk && interpreter.Invoke() == kTfLiteOk);
        fill(input, 99);
        show(output);
        CHECK(start[-1] == 0x5a && start[needed] == 0x5a);
    }
    return 0;
}

static int state_carries_over_until_a_reset()
{
    tflite::MicroAllocator *allocator = tflite::MicroAllocator::Create(variable_arena, sizeof variable_arena);
    tflite::MicroResourceVariables *variables = tflite::MicroResourceVariables::Create(allocator, 20);
    tflite::AllOpsResolver resolver;
    tflite::MicroInterpreter interpreter(tflite::GetModel(g_total_model_data), resolver, arena, 1024, variables);
    CHECK(interpreter.AllocateTensors() == kTfLiteOk);
    interpreter.input(0)->data.f[0] = 3;
    printf("answer");
    for (int run = 0; run < 5; ++run) {
        CHECK(run != 2 || interpreter.Reset() == kTfLiteOk);
        CHECK(run != 4 || variables->ResetAll() == kTfLiteOk);
        CHECK(interpreter.Invoke() == kTfLiteOk);
        printf(" %d", static_cast<int>(interpreter.output(0)->data.f[0]));
    }
    printf("\n");
    return 0;
}

static int old_spellings_and_the_recording_classes_work()
{
    static tflite::MicroErrorReporter reporter;
    tflite::ErrorReporter *error_reporter = &reporter;
    tflite::ops::micro::AllOpsResolver resolver;
    tflite::MicroInterpreter old(tflite::GetModel(g_model), resolver, arena, sizeof arena, error_reporter);
    tflite::MicroInterpreter plain(tflite::GetModel(g_model), resolver, arena, sizeof arena, nullptr);
    CHECK(old.AllocateTensors() == kTfLiteOk && plain.AllocateTensors() == kTfLiteOk);
    RegisterDebugLogCallback([](const char *text) { printf("<%s>", text); });
    TF_LITE_REPORT_ERROR(error_reporter, "reported %d", 7);
    RegisterDebugLogCallback(nullptr);

    tflite::MicroProfiler profiler;
    tflite::RecordingMicroAllocator *allocator = tflite::RecordingMicroAllocator::Create(arena, sizeof arena);
    tflite::RecordingMicroInterpreter first(tflite::GetModel(g_model), resolver, allocator, nullptr, &profiler);
    tflite::MicroInterpreter second(tflite::GetModel(g_total_model_data), resolver, allocator);
    CHECK(first.AllocateTensors() == kTfLiteOk && second.AllocateTensors() == kTfLiteOk);
    fill(first.input(0), 5);
    CHECK(second.Invoke() == kTfLiteOk && first.Invoke() == kTfLiteOk);
    show(first.output(0));
    profiler.LogTicksPerTagCsv();
    first.GetMicroAllocator().PrintAllocations();
    return 0;
}

static int a_flatbuffer_is_refused()
{
    static const unsigned char flatbuffer[] = {0x1c, 0, 0, 0, 'T', 'F', 'L', '3'};
    tflite::AllOpsResolver resolver;
    tflite::MicroInterpreter interpreter(tflite::GetModel(flatbuffer), resolver, arena, sizeof arena);
    CHECK(interpreter.AllocateTensors() == kTfLiteError && interpreter.Invoke() == kTfLiteError);
    return 0;
}

int main()
{
    tflite::InitializeTarget();
    return any_arena_of_the_size_asked_for_is_the_one_used() || state_carries_over_until_a_reset() ||
           old_spellings_and_the_recording_classes_work() || a_flatbuffer_is_refused();
}
