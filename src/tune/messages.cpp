#include "tune/messages.hpp"

namespace kw::tune {
namespace {

template <typename Number>
Number read(const JsonObject& json, std::string_view key) {
  return static_cast<Number>(json.integer(key));
}

}  // namespace

JsonObject Task::json() const {
  return JsonObject()
      .set("problem", to_text(problem))
      .set("pins", pins)
      .set("top_k", top_k)
      .set("candidates", candidates)
      .set("only", only)
      .set("banned", banned)
      .set("care", static_cast<int>(care))
      .set("effort", effort);
}

Task Task::from(const JsonObject& json) {
  return {parse_problem(json.string("problem")),
          json.string("pins"),
          read<int>(json, "top_k"),
          read<int>(json, "candidates"),
          json.strings("only"),
          json.strings("banned"),
          read<Care>(json, "care"),
          json.number("effort")};
}

JsonObject Step::json() const {
  return JsonObject()
      .set("stage", static_cast<int>(stage))
      .set("problem", problem)
      .set("name", name)
      .set("config", config)
      .set("patience", patience);
}

Step Step::from(const JsonObject& json) {
  return {read<Stage>(json, "stage"), json.string("problem"), json.string("name"), json.string("config"),
          read<int>(json, "patience")};
}

JsonObject Outcome::json() const {
  std::vector<JsonObject> passed(trials.size());
  std::ranges::transform(trials, passed.begin(), [](const Trial& of) {
    return JsonObject()
        .set("name", of.name)
        .set("config", of.config)
        .set("estimated_us", of.estimated_us)
        .set("us", of.us)
        .set("heat", of.heat);
  });
  std::vector<JsonObject> failed(failures.size());
  std::ranges::transform(failures, failed.begin(), [](const Failure& of) {
    return JsonObject().set("name", of.name).set("config", of.config).set("cause", of.cause);
  });
  JsonObject counts;
  for (const auto& [code, count] : rejections) counts.set(code, count);
  JsonObject all;
  all.set("rows", rows).set("trials", passed).set("failures", failed).set("rejections", counts).set("refusal", refusal);
  if (error) all.set("error", error->what()).set("error_kind", static_cast<int>(error->kind()));
  return all;
}

Outcome Outcome::from(const JsonObject& json) {
  Outcome outcome{.rows = json.objects("rows"), .refusal = json.find_string("refusal")};
  for (const JsonObject& of : json.objects("trials"))
    outcome.trials.push_back({of.string("name"), of.string("config"), of.number("estimated_us"), of.find_number("us"),
                              static_cast<int>(of.integer("heat"))});
  for (const JsonObject& of : json.objects("failures"))
    outcome.failures.push_back({of.string("name"), of.string("config"), of.string("cause")});
  const JsonObject counts = json.object("rejections");
  for (const std::string& code : counts.keys()) outcome.rejections[code] = read<int>(counts, code);
  if (const auto message = json.find_string("error"))
    outcome.error = Error(read<ErrorKind>(json, "error_kind"), *message);
  return outcome;
}

}  // namespace kw::tune
