// A frame for each core, a frame split across cores, and mistakes, as TIDL programs have them.
#include <cstdio>

#include "configuration.h"
#include "execution_object.h"
#include "execution_object_pipeline.h"
#include "executor.h"

using namespace tidl;

template <typename T> void RunFrames(const std::vector<T *> &units, const Configuration &c)
{
    std::ifstream in(c.inData, std::ios::binary);
    std::ofstream out(c.outData, std::ios::binary);
    std::vector<std::vector<char>> buffers;
    for (T *unit : units) {
        buffers.emplace_back(unit->GetInputBufferSizeInBytes());
        ArgInfo input(buffers.back().data(), buffers.back().size());
        buffers.emplace_back(unit->GetOutputBufferSizeInBytes());
        unit->SetInputOutputBuffer(input, {buffers.back().data(), buffers.back().size()});
    }
    const int count = static_cast<int>(units.size());
    for (int frame = 0; frame < c.numFrames + count; frame++) {
        T *unit = units[frame % count];
        if (unit->ProcessFrameWait()) {
            if (unit->GetFrameIndex() != frame - count) throw Exception("out of order");
            out.write(unit->GetOutputBufferPtr(), unit->GetOutputBufferSizeInBytes());
        }
        if (frame < c.numFrames) {
            in.read(unit->GetInputBufferPtr(), unit->GetInputBufferSizeInBytes());
            unit->SetFrameIndex(frame);
            unit->ProcessFrameStartAsync();
        }
    }
}

static void OneObjectPerFrame(Configuration c)
{
    c.runFullNet = true;
    Executor executor(DeviceType::DSP, {DeviceId::ID0, DeviceId::ID1}, c);
    RunFrames<ExecutionObject>({executor[0], executor[1]}, c);
    if (executor[1]->GetProcessTimeInMilliSeconds() <= 0) throw Exception("it took no time");
}

static void TwoObjectsPerFrame(const Configuration &c)
{
    EnableTimeStamps("stamps.log", 4);
    Executor first(DeviceType::DSP, {DeviceId::ID0}, c, 1);
    Executor second(DeviceType::DSP, {DeviceId::ID1}, c, 2);
    ExecutionObjectPipeline one({first[0], second[0]}), other({first[0], second[0]});
    RunFrames<ExecutionObjectPipeline>({&one, &other}, c);
}

template <typename F> void Mistake(F action)
{
    try {
        action();
    } catch (const Exception &error) {
        std::puts(error.what());
    }
}

static void Mistakes(Configuration c)
{
    Executor first(DeviceType::DSP, {DeviceId::ID0}, c, 1);
    Executor second(DeviceType::DSP, {DeviceId::ID0}, c, 2);
    char byte;
    Mistake([&] { ExecutionObjectPipeline backward({second[0], first[0]}); });
    Mistake([&] { first[0]->SetInputOutputBuffer({&byte, 1}, {&byte, 1}); });
    Mistake([&] { first[0]->ProcessFrameStartAsync(); });
    Mistake([&] { Executor eve(DeviceType::EVE, {DeviceId::ID0}, c); });
    Mistake([&] { Executor many(DeviceType::DSP, {static_cast<DeviceId>(9999)}, c); });
    c.layerIndex2LayerGroupId = {{0, 2}};
    Mistake([&] { Executor other(DeviceType::DSP, {DeviceId::ID0}, c); });
}

int main(int, char **arguments)
{
    Configuration c;
    if (!c.ReadFromFile(arguments[2])) return 2;
    const std::string style = arguments[1];
    if (style == "one") OneObjectPerFrame(c);
    if (style == "two") TwoObjectsPerFrame(c);
    if (style == "mistakes") Mistakes(c);
    return 0;
}
