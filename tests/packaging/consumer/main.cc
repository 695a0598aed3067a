// A user's program, which has Lode only through model.cc.

bool TrainModels();

int main() { return TrainModels() ? 0 : 1; }
